"""Telegram, by long polling with python-telegram-bot."""
