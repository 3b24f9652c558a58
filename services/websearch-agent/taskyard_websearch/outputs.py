"""What the tools give back."""

from typing import NotRequired

from typing_extensions import TypedDict

from taskyard.providers import Sourced

MAX_ITEMS = 10


class Page(TypedDict):
    title: str
    url: str
    snippet: str


class Pages(Sourced):
    query: str
    items: list[Page]
    notice: NotRequired[str]


class Article(Sourced):
    title: str
    summary: str
    url: str


class Repository(TypedDict):
    name: str
    full_name: str
    description: str | None
    stargazers_count: int
    html_url: str
    language: str | None


class Repositories(Sourced):
    query: str
    total_count: int
    incomplete_results: bool
    items: list[Repository]
