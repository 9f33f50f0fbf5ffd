<?xml version="1.0" encoding="utf-8"?>
<ComputeSanitizerOutput>
  <record>
    <kind>Analysis</kind><level>Error</level>
    <what>
      <text>Race condition</text>
      <source><where><func>total</func><path>/src/sum.cu</path><line>12</line></where></source>
      <destination><where><func>total</func><path>/src/sum.cu</path><line>17</line></where><count>508</count></destination>
    </what>
  </record>
  <record>
    <kind>Initcheck</kind><level>Error</level>
    <who><threadIdx><x>31</x><y>0</y><z>0</z></threadIdx><blockIdx><x>1</x><y>0</y><z>0</z></blockIdx></who>
    <what><text>Uninitialized __global__ memory read of size 4 bytes</text></what>
    <where><func>ops::add&lt;float, (int)4&gt;</func><path>/src/add.cu</path><line>41</line></where>
  </record>
  <record>
    <kind>Synccheck</kind><level>Error</level>
    <who><threadIdx><x>16</x><y>0</y><z>0</z></threadIdx><blockIdx><x>0</x><y>2</y><z>0</z></blockIdx></who>
    <what><text>Barrier error detected</text><type>Invalid arguments</type></what>
    <where><func>vote</func><path>C:\My Code\vote.cu</path><line>48</line></where>
  </record>
  <record>
    <kind>Leak</kind><level>Error</level>
    <what><text>Leaked 1,024 bytes at 0x7879c0800000</text><size>1024</size></what>
  </record>
</ComputeSanitizerOutput>
