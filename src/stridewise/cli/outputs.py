"""The files that --json and --html write."""

from dataclasses import dataclass
from pathlib import Path

from stridewise.course.errors import CourseError
from stridewise.course.files import require_writable, write_atomically
from stridewise.running import page, stored


@dataclass(frozen=True)
class Outputs:
    json: Path | None = None
    html: Path | None = None

    def require_writable(self, *inputs: Path) -> None:
        """Before the work, so that a long run is not lost."""
        given = [path.resolve() for path in (self.json, self.html) if path]
        if len(set(given)) < len(given) or set(given) & {path.resolve() for path in inputs}:
            raise CourseError("Give --json and --html each a file of its own, which is no input.")
        if self.json:
            require_writable(self.json, "--json", stored.MARK)
        if self.html:
            require_writable(self.html, "--html", page.MARK)

    def write_json(self, report: stored.Json) -> None:
        if self.json:
            write_atomically(self.json, stored.as_bytes(report))

    def write_page(
        self, headline: str, subject: str, sections: dict[str, str], tone: str = ""
    ) -> None:
        if self.html:
            write_atomically(self.html, page.page(headline, subject, sections, tone))
