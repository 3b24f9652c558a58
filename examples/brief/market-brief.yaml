description: The shares on a watchlist that have moved, in one table
parameters:
  watchlist: {type: array, default: [AAPL, NVDA, MSFT, GOOGL, AMZN, META, TSLA, AMD]}
  percent: {type: number, default: 2, description: How far a share must have moved either way}
steps:
  - id: quotes
    for_each: ${params.watchlist}
    capability: stock-quote
    input: {symbol: "${item}"}

  - id: movers
    for_each: ${quotes.items}
    if: item.change_percent != null && math.abs(item.change_percent) > params.percent
    capability: stock-quote
    input: {symbol: "${item.symbol}"}
