"""The record type, its Arrow columns, and its storage."""
