package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"drayman/internal/serve/recipe"
	"drayman/internal/tools/bench"
)

// The setters and parsers that the flags of several commands share.

func parseTo[T any](to *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*to, err = parse(text)
		return err
	}
}

// optional leaves a nil for a flag that is not given.
func optional[T any](to **T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		*to = new(T)
		return parseTo(*to, parse)(text)
	}
}

// appendTo adds each number of a list once.
func appendTo[T comparable](to *[]T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		*to = append([]T{}, *to...)
		for word := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
			v, err := parse(word)
			if err != nil {
				return err
			}
			if !slices.Contains(*to, v) {
				*to = append(*to, v)
			}
		}
		return nil
	}
}

func countOrZero(text string) (int, error) {
	if text == "0" {
		return 0, nil
	}
	return recipe.ParseCount(text)
}

func parseWhole(text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, errors.New("it takes a whole number")
	}
	return n, nil
}

func parseNumber(text string) (float64, error) {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, errors.New("it takes a number such as 0.5")
	}
	return n, nil
}

func parseShare(text string) (float64, error) {
	number, isPercent := strings.CutSuffix(text, "%")
	n, err := parseNumber(number)
	if isPercent {
		n /= 100
	}
	return n, err
}

// parseMs reads a limit on a latency. One below a microsecond would come to zero, which is no limit.
func parseMs(text string) (float64, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < time.Microsecond {
		return 0, fmt.Errorf("it takes a time with its unit, such as 200ms, not %q", text)
	}
	return bench.Ms(d), nil
}

func setDuration(to *time.Duration, least time.Duration) func(string) error {
	return func(text string) (err error) {
		*to, err = time.ParseDuration(text)
		if err != nil || *to < least || *to > 1000*time.Hour {
			return fmt.Errorf("%q is not a time from %s to 1000h, such as 2.5s", text, least)
		}
		return nil
	}
}
