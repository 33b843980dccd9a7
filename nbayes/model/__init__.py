"""The model: methods turn counts into parameters and weights, and the dictionary stores them."""
