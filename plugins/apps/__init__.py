"""Commands that work on runs. No part imports them."""
