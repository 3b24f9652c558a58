"""The protocol by which a value is read from a text into an input, and the readers that any tool may need.

Numbers and dates in words are read here, since text2num refuses "a hundred" and "2 million", and dateparser reads
`2026-13-01` as 13 January.
"""
