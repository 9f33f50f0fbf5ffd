"""Reads source trees and plans the edits that make them build. It writes nothing."""
