"""Keeps requests and faults in step, so that the faults are spread over the whole run."""

import threading


class Pace:
    def __init__(self, requests: int, faults: int) -> None:
        self.requests, self.faults = requests, faults
        self.sent = 0
        self._begun = 0
        self._abandoned = False
        self._changed = threading.Condition()

    def _due(self, fault: int) -> float:
        """How many requests come before that fault; those after the last one are not held back."""
        return self.requests * (fault + 1) // (self.faults + 1)

    @property
    def over(self) -> bool:
        return self._abandoned or self.sent >= self.requests

    def take_request(self) -> bool:
        """Waits while a fault is overdue; False once all requests are taken."""
        with self._changed:
            self._changed.wait_for(lambda: self.over or self.sent < self._due(self._begun))
            if self.over:
                return False
            self.sent += 1
            self._changed.notify_all()
            return True

    def wait_for_fault(self) -> bool:
        """Waits until the next fault is due, which holds requests back; False if the run was abandoned."""
        with self._changed:
            self._changed.wait_for(lambda: self._abandoned or self.sent >= self._due(self._begun))
            return not self._abandoned

    def begin_fault(self) -> None:
        with self._changed:
            self._begun += 1
            self._changed.notify_all()

    def abandon(self) -> None:
        with self._changed:
            self._abandoned = True
            self._changed.notify_all()
