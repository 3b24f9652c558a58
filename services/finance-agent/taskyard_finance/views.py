"""How each output reads in an answer. A sentence whose value is missing is left out. The planner adds the source."""

QUOTE = {
    "title": "{symbol} quote",
    "text": [
        "{name} ({symbol}) is at {price:price}",
        "{currency}",
        "({change_percent:+.2f}% from the previous close of {previous_close:price})",
        "as of {as_of:time}",
        "with a delay of {delayed_minutes} minutes",
        "(source: {source}).",
    ],
    "compare": {
        "Symbol": "{symbol}",
        "Name": "{name}",
        "Price": "{price:price}",
        "Currency": "{currency}",
        "Change %": "{change_percent:+.2f}",
        "Delay (min)": "{delayed_minutes}",
    },
}
_COUNTS = {
    "Strong buy": "{strong_buy}",
    "Buy": "{buy}",
    "Hold": "{hold}",
    "Sell": "{sell}",
    "Strong sell": "{strong_sell}",
}
RATINGS = {
    "title": "{symbol} analyst ratings",
    "text": [
        "The consensus of {analysts} analysts on {symbol} is {consensus}.",
        "Their mean price target is {target_mean:money} {currency}.",
        "Targets run from {target_low:money} to {target_high:money}.",
    ],
    "rows": "trend",
    "columns": {"Month": "{period}", **_COUNTS},
    "compare": {
        "Symbol": "{symbol}",
        "Consensus": "{consensus}",
        "Analysts": "{analysts}",
        **_COUNTS,
        "Mean target": "{target_mean:money}",
        "Currency": "{currency}",
    },
}
FUNDAMENTALS = {
    "title": "{symbol} fundamentals",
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
    ],
    "compare": {
        "Symbol": "{symbol}",
        "Name": "{name}",
        "Sector": "{sector}",
        "Currency": "{currency}",
        "Market cap": "{market_cap:large}",
        "P/E ratio": "{pe_ratio:,.2f}",
        "Earnings per share": "{eps:price}",
        "Dividend yield %": "{dividend_yield_percent:.2f}",
        "Revenue": "{revenue:large}",
        "Revenue currency": "{financial_currency}",
        "Profit margin %": "{profit_margin_percent:.2f}",
        "Debt to equity %": "{debt_to_equity_percent:,.1f}",
        "Beta": "{beta:.2f}",
        "52-week low": "{low_52_weeks:price}",
        "52-week high": "{high_52_weeks:price}",
    },
}
HISTORY = {
    "title": "{symbol} closing prices",
    "text": [
        "{symbol} closed at {first_close:price}",
        "{currency}",
        "on {start} and {last_close:price}",
        "{currency}",
        "on {end}",
        "({change_percent:+.2f}%)",
        "with a lowest close of {low:price} and a highest of {high:price}.",
    ],
    "chart": {"rows": "bars", "x": "date", "y": "close", "unit": "{currency}"},
}
NEWS = {
    "title": "{symbol} news",
    "text": ["News about {symbol}."],
    "rows": "items",
    "link": {"title": "{title}", "url": "{url}", "note": "{publisher}, {published}"},
}
CONVERSION = {
    "title": "{base} to {quote}",
    "text": [
        "{amount:money} {base} is {converted:money} {quote}, at a rate of {rate:rate}.",
        "The rate is from {as_of:time}.",
    ],
    "compare": {
        "Amount": "{amount:money}",
        "From": "{base}",
        "Converted": "{converted:money}",
        "To": "{quote}",
        "Rate": "{rate:rate}",
    },
}
