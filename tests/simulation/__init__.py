"""The real service under random requests, faults and crashes. One seed gives one history.

python -m tests.simulation --seeds 10000     # on every core
python -m tests.simulation --seed 1234       # replay one, and print its story
"""
