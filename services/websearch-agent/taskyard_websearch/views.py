"""How each output reads in an answer. A sentence whose value is missing is left out."""

PAGES = {
    "text": ["Results for “{query}”.", "Source: {source}."],
    "rows": "items",
    "link": {"title": "{title}", "url": "{url}", "note": "{snippet}"},
}
ARTICLE = {"text": ["{summary}"], "link": {"title": "{title}", "url": "{url}", "note": "from {source}"}}
REPOSITORIES = {
    "text": ["Repositories that match “{query}”: {total_count:,}.", "Source: {source}."],
    "rows": "items",
    "link": {"title": "{full_name} ({stargazers_count:,} stars)", "url": "{html_url}", "note": "{description}"},
}
