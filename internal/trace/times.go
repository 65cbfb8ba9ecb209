package trace

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// stamp is the time of one row, as it was written.
type stamp struct {
	line int
	text string
}

// setTimes reads the times of a whole file, since only that can tell days from months. Which comes
// first does not matter if the gaps between the rows are the same either way.
func setTimes(arrivals []Arrival, stamps []stamp) error {
	if len(stamps) == 0 {
		return nil
	}
	read := readDates
	if _, ok := number(stamps[0].text); ok {
		read = readNumbers
	}
	times, err := read(stamps)
	for i, at := range times {
		arrivals[i].At = at
	}
	return err
}

const spellTime = "write times as 2023-11-16 18:17:03.979, or all as seconds"

func (s stamp) unreadable() error {
	return fmt.Errorf("line %d: cannot read the time %.40q; %s", s.line, s.text, spellTime)
}

func number(text string) (float64, bool) {
	n, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
	return n, err == nil && n >= 0 && n < 1e19
}

// readNumbers takes seconds from any start, or Unix time in the unit that puts it in this era.
func readNumbers(stamps []stamp) ([]time.Time, error) {
	first, _ := number(stamps[0].text)
	if first > 36526 && first < 55000 {
		return nil, fmt.Errorf("line %d: the time %.40q could be seconds or a spreadsheet's day number; "+
			"save it as a date and time, or count seconds from zero", stamps[0].line, stamps[0].text)
	}
	perSecond := 1.0
	for first/perSecond > 1e11 {
		perSecond *= 1000
	}
	times := make([]time.Time, len(stamps))
	for i, s := range stamps {
		n, ok := number(s.text)
		if !ok || n/perSecond > 1e11 {
			return nil, s.unreadable()
		}
		times[i] = time.UnixMicro(int64(math.Round(n / perSecond * 1e6))).UTC()
	}
	return times, nil
}

func readDates(stamps []stamp) ([]time.Time, error) {
	dayFirst, dayErr := readLayouts(stamps, "2/1/2006", "2/1/06", "2-1-2006")
	monthFirst, monthErr := readLayouts(stamps, "1/2/2006", "1/2/06", "1-2-2006")
	switch {
	case dayErr != nil && len(dayFirst) > len(monthFirst):
		return nil, dayErr
	case dayErr != nil:
		return monthFirst, monthErr
	case monthErr != nil:
		return dayFirst, nil
	}
	for i, s := range stamps {
		if dayFirst[i].Sub(dayFirst[0]) != monthFirst[i].Sub(monthFirst[0]) {
			return nil, fmt.Errorf("line %d: in %.40q the day or the month could come first; %s", s.line, s.text, spellTime)
		}
	}
	return dayFirst, nil
}

// readLayouts returns the times as far as it could read them.
func readLayouts(stamps []stamp, localDates ...string) ([]time.Time, error) {
	var layouts []string
	for _, date := range append([]string{"2006-1-2", "2006/1/2", "2.1.2006", "2 Jan 2006", "2-Jan-2006", "2-Jan-06", "2 January 2006", "Jan 2, 2006", "January 2, 2006"}, localDates...) {
		for _, clock := range []string{"15:04:05", "15:04", "3:04:05 PM", "3:04 PM"} {
			for _, zone := range []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " UTC"} {
				layouts = append(layouts, date+" "+clock+zone, date+"T"+clock+zone, date+", "+clock+zone)
			}
		}
	}
	var times []time.Time
	for _, s := range stamps {
		var at time.Time
		text := strings.Join(strings.Fields(strings.ToUpper(s.text)), " ")
		i := slices.IndexFunc(layouts, func(layout string) bool {
			var err error
			at, err = time.Parse(layout, text)
			return err == nil
		})
		if i < 0 {
			return times, s.unreadable()
		}
		found := layouts[i] // comes first from now on, since a file has few spellings
		copy(layouts[1:], layouts[:i])
		layouts[0] = found
		times = append(times, at)
	}
	return times, nil
}
