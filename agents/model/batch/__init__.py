"""The providers' batch APIs, which answer within a day at about half the price."""
