"""The zoo: published Paddle models, each with inputs and Paddle's own outputs for them."""
