// Package traceparent gives each request one trace id, in the header of W3C Trace Context.
package traceparent

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"net/http"
	"strings"
)

// Header is the header's name, as http.Header spells it.
const Header = "Traceparent"

// The header is VERSION-TRACE-SPAN-FLAGS.
const (
	traceAt, spanAt, flagsAt = 3, 36, 53
	length                   = 55
)

// Value is a valid header.
type Value string

// ID is the trace id, in hex.
func (v Value) ID() string { return string(v[traceAt : spanAt-1]) }

// Continue returns the header for the next hop: the caller's trace with a new span, or else a new trace.
func Continue(h http.Header) Value {
	// A new trace counts as sampled, or a worker that records every trace would stop doing so.
	next := [length]byte{0: '0', '0', '-', spanAt - 1: '-', flagsAt - 1: '-', '0', '1'}
	if sent, ok := read(h); ok {
		copy(next[traceAt:], sent.ID())
		// Only the flags "sampled" and "random" are known, and the others must not be passed on.
		next[flagsAt+1] = '0' + byte(strings.IndexByte(digits, sent[flagsAt+1])&3)
	} else {
		delete(h, "Tracestate") // it means nothing without its trace
		random(next[traceAt:])
		random(next[traceAt+16:])
	}
	random(next[spanAt:])
	return Value(next[:])
}

// Ensure returns the trace id of a request that is about to go to a worker. One that has no header gets
// that of the context, or else a new one.
func Ensure(ctx context.Context, h http.Header) string {
	v, ok := read(h)
	if !ok {
		v, ok = ctx.Value(key{}).(Value)
		if !ok {
			v = Continue(h)
		}
		h[Header] = []string{string(v)}
	}
	return v.ID()
}

// ID returns the trace id of a valid header, or else nothing.
func ID(h http.Header) string {
	if v, ok := read(h); ok {
		return v.ID()
	}
	return ""
}

type key struct{}

// With returns a context whose calls to workers belong to the trace, whatever headers they are made with.
func With(ctx context.Context, v Value) context.Context { return context.WithValue(ctx, key{}, v) }

// Resume is With for a header that was stored. Work that was stored without one gets a new trace.
func Resume(ctx context.Context, stored string) context.Context {
	return With(ctx, Continue(http.Header{Header: {stored}}))
}

// random writes 16 digits that are not all zero.
func random(to []byte) {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], max(rand.Uint64(), 1))
	hex.Encode(to, raw[:])
}

const digits = "0123456789abcdef"

func read(h http.Header) (Value, bool) {
	sent := h[Header]
	if len(sent) != 1 || len(sent[0]) < length {
		return "", false
	}
	s := sent[0]
	// A later version may have more fields.
	if s[:2] == "ff" || (len(s) > length && (s[:2] == "00" || s[length] != '-')) {
		return "", false
	}
	for i, c := range []byte(s[:length]) {
		if i == traceAt-1 || i == spanAt-1 || i == flagsAt-1 {
			if c != '-' {
				return "", false
			}
		} else if (c < '0' || c > '9') && (c < 'a' || c > 'f') {
			return "", false
		}
	}
	zero := func(id string) bool { return strings.TrimLeft(id, "0") == "" }
	return Value(s[:length]), !zero(s[traceAt:spanAt-1]) && !zero(s[spanAt:flagsAt-1])
}
