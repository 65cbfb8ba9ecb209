package trace

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Unit is the unit of times that are written as plain numbers. Zero is unknown.
type Unit time.Duration

// The units.
const (
	Seconds      = Unit(time.Second)
	Milliseconds = Unit(time.Millisecond)
	Microseconds = Unit(time.Microsecond)
	Nanoseconds  = Unit(time.Nanosecond)
)

// ParseUnit takes a unit by any of its usual names.
func ParseUnit(text string) (Unit, error) {
	switch plainName(text) {
	case "s", "sec", "secs", "second", "seconds":
		return Seconds, nil
	case "ms", "msec", "millis", "millisecond", "milliseconds":
		return Milliseconds, nil
	case "us", "µs", "μs", "usec", "micros", "microsecond", "microseconds":
		return Microseconds, nil
	case "ns", "nanos", "nanosecond", "nanoseconds":
		return Nanoseconds, nil
	}
	return 0, errors.New("the units are s, ms, us and ns")
}

// readings holds a time parsed with the day first, and with the month first. They differ only for dates such as
// 1/2/2030.
type readings [2]time.Time

// clock parses the times of one file, row by row. Ambiguities that one row cannot settle are left to judge.
type clock struct {
	given  Unit // by the caller, or by the column's name
	layout Unit // that of the published trace whose columns the file has
	// thousands is the mark between groups of digits. It is known only in those traces, whose times are whole numbers.
	thousands string

	rows int
	// For numbers:
	unit            Unit // zero for dates
	assumed         bool // nothing says that they are seconds
	fractions       bool
	least, greatest float64
	// For dates:
	layouts [2][]string // nil for a reading that some row has ruled out
	first   readings
	differs error // about the first row that the two readings put at different distances from the first
}

const (
	spellTime = "write times as 2023-11-16 18:17:03.979, or all as seconds"
	nameUnit  = "say which with --time-unit s or ms, or name the column time_s or time_ms"
	// Seconds from 2001 on are Unix time, and from the year 5000 on they are Unix time in a smaller unit.
	earliestUnix, latestUnix = 1e9, 1e11
)

func unreadable(line int, text string) error {
	return fmt.Errorf("line %d: cannot read the time %.40q; %s", line, text, spellTime)
}

func number(text string) (float64, bool) {
	n, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
	return n, err == nil && n >= 0 && n < 1e19
}

// grouped is a number whose digits are in groups of three, such as 1,200 or 1.200.000 or 1 200,5.
var grouped = regexp.MustCompile(`^([1-9]\d{0,2}(?:(?:,\d{3})+|(?:\.\d{3})+|(?:['’ \x{a0}\x{202f}]\d{3})+))([.,]\d+)?$`)

// number reads a time that is a number. 1,200 and 1.200 have a fraction, unless their mark is the file's for thousands.
func (c *clock) number(text string) (float64, bool) {
	n, ok := number(text)
	if ok && !strings.ContainsAny(text, c.thousands) {
		return n, true
	}
	if m := grouped.FindStringSubmatch(text); m != nil {
		return number(strings.Map(letter, m[1]) + m[2])
	}
	return n, ok
}

// valid reports whether a reading fits all rows so far.
func (c *clock) valid(reading int) bool {
	return c.layouts[reading] != nil || (reading == 0 && c.layouts[1] == nil)
}

func (c *clock) read(line int, text string) (readings, error) {
	if c.rows == 0 {
		if err := c.start(line, text); err != nil {
			return readings{}, err
		}
	}
	c.rows++
	if c.unit == 0 {
		return c.readDate(line, text)
	}
	n, ok := c.number(text)
	seconds := n * time.Duration(c.unit).Seconds()
	if !ok || seconds > latestUnix {
		return readings{}, unreadable(line, text)
	}
	c.least, c.greatest, c.fractions = min(c.least, n), max(c.greatest, n), c.fractions || n != math.Trunc(n)
	return readings{time.UnixMicro(int64(math.Round(seconds * 1e6))).UTC()}, nil
}

// start tells from the first row whether times are dates or numbers, and the numbers' unit.
func (c *clock) start(line int, text string) error {
	first, isNumber := c.number(text)
	c.least, c.greatest = first, first
	switch {
	case !isNumber:
		c.layouts = [2][]string{dateLayouts("2/1/2006", "2/1/06", "2-1-2006"), dateLayouts("1/2/2006", "1/2/06", "1-2-2006")}
	case c.given != 0:
		c.unit = c.given
	case first > latestUnix:
		for c.unit = Seconds; first > latestUnix; first /= 1000 {
			c.unit /= 1000
		}
	case c.layout != 0:
		c.unit = c.layout
	case first > 36526 && first < 55000:
		return fmt.Errorf("line %d: the time %.40q could be seconds, milliseconds or a spreadsheet's day number; save it as a date and time, or %s", line, text, nameUnit)
	default:
		c.unit, c.assumed = Seconds, first < earliestUnix
	}
	return nil
}

func (c *clock) readDate(line int, text string) (at readings, err error) {
	plain := strings.Join(strings.Fields(strings.ToUpper(text)), " ")
	for reading, layouts := range c.layouts {
		i := slices.IndexFunc(layouts, func(layout string) bool {
			at[reading], err = time.Parse(layout, plain)
			return err == nil
		})
		if i < 0 {
			c.layouts[reading] = nil
			continue
		}
		found := layouts[i] // comes first from now on, since a file has few spellings
		copy(layouts[1:], layouts[:i])
		layouts[0] = found
	}
	if c.layouts[0] == nil && c.layouts[1] == nil {
		return at, unreadable(line, text)
	}
	if c.rows == 1 {
		c.first = at
	}
	if c.differs == nil && at[0].Sub(c.first[0]) != at[1].Sub(c.first[1]) {
		c.differs = fmt.Errorf("line %d: in %.40q the day or the month could come first; %s", line, text, spellTime)
	}
	return at, nil
}

func dateLayouts(localDates ...string) (layouts []string) {
	for _, date := range append([]string{"2006-1-2", "2006/1/2", "2.1.2006", "2 Jan 2006", "2-Jan-2006", "2-Jan-06", "2 January 2006", "Jan 2, 2006", "January 2, 2006"}, localDates...) {
		for _, clock := range []string{"15:04:05", "15:04", "3:04:05 PM", "3:04 PM"} {
			for _, zone := range []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " UTC"} {
				layouts = append(layouts, date+" "+clock+zone, date+"T"+clock+zone, date+", "+clock+zone)
			}
		}
	}
	return layouts
}

// judge is called after the last row, and returns a warning if the times may have been misread. It returns an error if
// another reading is at least as likely.
func (c *clock) judge() (doubt string, err error) {
	const day = 24 * time.Hour
	if c.valid(0) && c.valid(1) {
		return "", c.differs
	}
	// The cap keeps a Duration from overflowing.
	length := time.Duration(min(c.greatest-c.least, 9e9) * float64(time.Second)).Round(time.Second)
	both := fmt.Sprintf("its %d requests take %s if the times are seconds, and %s if they are milliseconds", c.rows, length, (length / 1000).Round(time.Millisecond))
	gap := length / time.Duration(cmp.Or(c.rows-1, 1))
	switch {
	case c.assumed && length > 7*day && gap >= time.Minute:
		return "", fmt.Errorf("%s; %s", both, nameUnit)
	case c.assumed && (length > day || gap >= 30*time.Second):
		return fmt.Sprintf("read as seconds, but %s; %s", both, nameUnit), nil
	case c.given == 0 && c.layout == Milliseconds && c.fractions:
		return fmt.Sprintf("read as milliseconds, as Mooncake's times are, but these have fractions: %s; %s", both, nameUnit), nil
	}
	return "", nil
}
