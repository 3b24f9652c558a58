"""How each output reads in an answer. A sentence whose value is missing is left out. The planner adds the source."""

PAGES = {
    "title": "{query}",
    "text": ["Results for “{query}”.", "{notice}"],
    "rows": "items",
    "link": {"title": "{title}", "url": "{url}", "note": "{snippet}"},
}
ARTICLE = {"title": "{title}", "text": ["{summary}"], "link": {"title": "{title}", "url": "{url}"}}
REPOSITORIES = {
    "title": "{query} repositories",
    "text": ["Repositories that match “{query}”: {total_count:,}."],
    "rows": "items",
    "link": {"title": "{full_name} ({stargazers_count:,} stars)", "url": "{html_url}", "note": "{description}"},
}
