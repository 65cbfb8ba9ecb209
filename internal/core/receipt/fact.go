package receipt

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
)

type status uint8

const (
	absent status = iota
	known
	unknown
	unlimited
)

// Fact is one reading. In JSON it is the value itself, {"unknown": REASON} or {"unlimited": true}.
// The zero Fact does not apply to what was inspected, as an image does not to a bare process, and is left out.
type Fact[T any] struct {
	status status
	value  T
	reason string
}

// Known is a value that was read.
func Known[T any](value T) Fact[T] { return Fact[T]{status: known, value: value} }

// Unknown is a value that could not be read.
func Unknown[T any](reason string) Fact[T] {
	return Fact[T]{status: unknown, reason: cmp.Or(reason, "no reason was given")}
}

// Unlimited is a limit that was read, and is not set.
func Unlimited() Fact[int64] { return Fact[int64]{status: unlimited} }

// From is the outcome of a read.
func From[T any](value T, err error) Fact[T] {
	if err != nil {
		return Unknown[T](err.Error())
	}
	return Known(value)
}

// Get returns the value, if it is known.
func (f Fact[T]) Get() (T, bool) { return f.value, f.status == known }

// Value is zero unless the value is known.
func (f Fact[T]) Value() T { return f.value }

// Reason is empty unless the value is unknown.
func (f Fact[T]) Reason() string { return f.reason }

// IsUnlimited reports whether this is a limit that is not set.
func (f Fact[T]) IsUnlimited() bool { return f.status == unlimited }

// IsZero reports whether the fact does not apply.
func (f Fact[T]) IsZero() bool { return f.status == absent }

// Text writes the fact for people, and a known value with format.
func (f Fact[T]) Text(format func(T) string) string {
	switch f.status {
	case known:
		return format(f.value)
	case unknown:
		return "unknown (" + f.reason + ")"
	case unlimited:
		return "unlimited"
	}
	return "none"
}

func (f Fact[T]) String() string { return f.Text(func(v T) string { return fmt.Sprint(v) }) }

// MarshalJSON implements json.Marshaler.
func (f Fact[T]) MarshalJSON() ([]byte, error) {
	switch f.status {
	case known:
		return json.Marshal(f.value)
	case unknown:
		return json.Marshal(map[string]string{"unknown": f.reason})
	case unlimited:
		return []byte(`{"unlimited":true}`), nil
	}
	return []byte("null"), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (f *Fact[T]) UnmarshalJSON(data []byte) error {
	var mark struct {
		Unknown   *string
		Unlimited bool
	}
	marked := bytes.HasPrefix(data, []byte("{")) && json.Unmarshal(data, &mark) == nil
	switch {
	case string(data) == "null":
		*f = Fact[T]{}
	case marked && mark.Unknown != nil:
		*f = Unknown[T](*mark.Unknown)
	case marked && mark.Unlimited:
		*f = Fact[T]{status: unlimited}
	default:
		*f = Fact[T]{status: known}
		return json.Unmarshal(data, &f.value)
	}
	return nil
}
