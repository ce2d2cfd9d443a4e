"""Passwords are never arguments, which other users of the machine could read."""

import sys

import typer


def read_password(new: bool = False) -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=new))
    return sys.stdin.readline().rstrip("\r\n")
