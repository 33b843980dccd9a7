"""Recognizing dates. A date is useless as a category, unless it is a placeholder such as 9999-12-31."""

import re

from nbayes.native.strings import StringArray
from nbayes.schema.arrow import replace_regex

DAY = r"[0-3]?\d"
YEAR = r"(?:19|20|99|00)\d\d"
NAME = r"[^\W\d]{3,10}\.?"  # of a month or a weekday, in any language
DATE_PATTERN = re.compile(
    rf"""({NAME},?\ )?(                                  # an optional weekday
      \d{{4}}([-/.]|\.\ )[01]?\d\3{DAY}\.?               # 2030-01-31
    | {DAY}([-/.]){DAY}\4\d{{4}} | {DAY}([-/]){DAY}\5\d\d | \d\d\.\d\d\.\d\d
    | {YEAR}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(T?\d{{6}}Z?)?
    | (19|20)\d\d[-/](0[1-9]|1[0-2]) | (0[1-9]|1[0-2])/(19|20)\d\d
    | {DAY}[-\ ](?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*
    | {DAY}[-/]{NAME}[-/](\d\d)?\d\d | \d\d[A-Za-z]{{3}}{YEAR}
    | {DAY}(st|nd|rd|th|\.)?\ (de\ )?{NAME},?\ (de\ )?{YEAR}
    | {NAME}\ +{DAY}(st|nd|rd|th)?,?\ (\d\d:[\d:]+\ (\w+\ |[-+]\d{{4}}\ )?)?{YEAR}
    | (?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-\ ]({YEAR}|\d\d)
    | \d{{4}}\ ?[年년]\ ?\d\d?\ ?[月월]\ ?(\d\d?\ ?[日일])?
    )((T|,?\ +(at\ )?)\d\d?[:.]\d\d.{{0,60}})?\Z""",
    re.VERBOSE,
)
PLACEHOLDER_YEAR_PATTERN = r"(?:^|[-/. ])(000[01]|1753|1899|1900|2099|2[1-9]\d\d|9999)(?:$|[-/. ,T])"


def cast_to_placeholder_dates(cells: StringArray) -> StringArray:
    """Return `cells` as categories: "year 9999" or the like for a placeholder, and "a date" for the rest."""
    return replace_regex(cells, [(rf"^.*?{PLACEHOLDER_YEAR_PATTERN}.*$", r"year \1"), (r"^[^y].*", "a date")])
