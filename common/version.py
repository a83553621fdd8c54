"""The release number that every command prints."""

VERSION = "0.1.0"
