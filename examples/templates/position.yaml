description: What a holding is worth
parameters:
  symbol: {type: string, description: A ticker or a company's name}
  shares: {type: number, default: 100}
steps:
  - {id: quote, capability: stock-quote, input: {symbol: "${params.symbol}"}}
  - {id: total, capability: calculator, input: {expression: "${quote.price} * ${params.shares}"}}
