"""An environment in TRL's shape: find a number by guessing. The class runs under TRL as it is."""


class Guess:
    """Each row has a `secret` from 1 to 15, which four guesses are enough to find."""

    def reset(self, secret: int, **row: object) -> str:
        """Begin an attempt. The text is appended to the row's prompt, which here is missing."""
        self.secret, self.guesses = int(secret), []
        return "Find my number, from 1 to 15, with the tool. You have four guesses."

    def guess(self, number: int) -> str:
        """Guess the number, and learn whether it is higher or lower.

        Args:
            number: Your guess.
        """
        if len(self.guesses) == 4:
            raise ValueError("no guess is left")  # the model reads this
        self.guesses.append(int(number))
        if self.guesses[-1] == self.secret:
            return "Right."
        return "Higher." if self.guesses[-1] < self.secret else "Lower."

    def get_reward(self) -> float:
        """1 or more means solved. Any other attempt is retried, after a fresh `reset`."""
        return float(self.secret in self.guesses)
