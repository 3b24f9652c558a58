"""How each output reads in an answer. A sentence whose value is missing is left out."""

_SOURCE = "Source: {source}."

QUOTE = {
    "text": [
        "{name} ({symbol}) is at {price:price}",
        "{currency}",
        "({change_percent:+.2f}% from the previous close of {previous_close:price})",
        "as of {as_of}",
        "with a delay of {delayed_minutes} minutes",
        "(source: {source}).",
    ]
}
RATINGS = {
    "text": [
        "The consensus of {analysts} analysts on {symbol} is {consensus}.",
        "Their mean price target is {target_mean:price} {currency}.",
        "Targets run from {target_low:price} to {target_high:price}.",
        _SOURCE,
    ],
    "rows": "trend",
    "columns": {
        "Month": "{period}",
        "Strong buy": "{strong_buy}",
        "Buy": "{buy}",
        "Hold": "{hold}",
        "Sell": "{sell}",
        "Strong sell": "{strong_sell}",
    },
}
FUNDAMENTALS = {
    "text": [
        "{name} ({symbol}).",
        "Sector: {sector}.",
        "Market cap: {market_cap:large} {currency}.",
        "P/E ratio: {pe_ratio:,.2f}.",
        "Earnings per share: {eps:price} {currency}.",
        "Dividend yield: {dividend_yield_percent:.2f}%.",
        "Revenue: {revenue:large} {financial_currency}.",
        "Profit margin: {profit_margin_percent:.2f}%.",
        "Debt to equity: {debt_to_equity_percent:,.1f}%.",
        "Beta: {beta:.2f}.",
        "52-week range: {low_52_weeks:price} to {high_52_weeks:price} {currency}.",
        _SOURCE,
    ]
}
HISTORY = {
    "text": [
        "{symbol} closed at {first_close:price} on {start} and {last_close:price} on {end} ({change_percent:+.2f}%).",
        "Its lowest close was {low:price} and its highest {high:price}.",
        "Prices are in {currency}.",
        _SOURCE,
    ],
    "rows": "highlights",
    "columns": {"Date": "{date}", "Close": "{close:price}"},
}
NEWS = {
    "text": ["News about {symbol}.", _SOURCE],
    "rows": "items",
    "link": {"title": "{title}", "url": "{url}", "note": "{publisher}, {published}"},
}
CONVERSION = {
    "text": [
        "{amount:price} {base} is {converted:price} {quote}, at a rate of {rate:price}.",
        "The rate is from {as_of}.",
        _SOURCE,
    ]
}
