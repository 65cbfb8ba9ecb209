package gguf

import (
	"encoding/binary"
	"math"
)

// Type is how a tensor's numbers are stored. Its values are ggml's.
type Type uint32

// The types that can be written.
const (
	F32 Type = 0
	F16 Type = 1
	Q8  Type = 8 // Q8_0: blocks of Q8Block signed bytes that share one F16 scale
)

// Q8Block is what the rows of a Q8 tensor must be a multiple of.
const Q8Block = 32

// FileType returns the value of general.file_type for a model stored mostly as t.
func (t Type) FileType() uint32 {
	if t == Q8 {
		return 7
	}
	return uint32(t)
}

// Size returns the bytes that n numbers take in one of the types that can be written.
func (t Type) Size(n int64) int64 {
	switch t {
	case F16:
		return n * 2
	case Q8:
		return n / Q8Block * (Q8Block + 2)
	default:
		return n * 4
	}
}

// Append encodes values at the end of dst. For Q8 they must be whole blocks.
func (t Type) Append(dst []byte, values []float32) []byte {
	switch t {
	case F16:
		for _, v := range values {
			dst = binary.LittleEndian.AppendUint16(dst, toHalf(v))
		}
	case Q8:
		for ; len(values) > 0; values = values[Q8Block:] {
			dst = appendQ8(dst, values[:Q8Block])
		}
	default:
		for _, v := range values {
			dst = binary.LittleEndian.AppendUint32(dst, math.Float32bits(v))
		}
	}
	return dst
}

func appendQ8(dst []byte, block []float32) []byte {
	var peak, inverse float32
	for _, v := range block {
		peak = max(peak, v, -v)
	}
	scale := peak / 127
	if scale > 0 {
		inverse = 1 / scale
	}
	dst = binary.LittleEndian.AppendUint16(dst, toHalf(scale))
	for _, v := range block {
		dst = append(dst, byte(int8(math.Round(float64(v*inverse)))))
	}
	return dst
}

// MaxHalf is the largest finite F16.
const MaxHalf = 65504

// toHalf rounds to the nearest IEEE half, ties to even.
func toHalf(f float32) uint16 {
	bits := math.Float32bits(f)
	sign, abs := uint16(bits>>16)&0x8000, bits&0x7fffffff
	switch {
	case abs > 0x7f800000:
		return sign | 0x7e00
	case abs >= 0x47800000: // 65536 and up
		return sign | 0x7c00
	case abs < 0x38800000: // below 2^-14, halves count in steps of 2^-24
		return sign | uint16(math.RoundToEven(float64(math.Float32frombits(abs))*(1<<24)))
	}
	abs += 0xfff + abs>>13&1
	return sign | uint16(abs>>13-(127-15)<<10)
}

// FromHalf widens an IEEE half.
func FromHalf(h uint16) float32 {
	sign, rest := uint32(h&0x8000)<<16, uint32(h&0x7fff)
	switch {
	case rest >= 0x7c00:
		return math.Float32frombits(sign | 0x7f800000 | rest<<13)
	case rest < 0x400:
		return math.Float32frombits(sign | math.Float32bits(float32(rest)/(1<<24)))
	}
	return math.Float32frombits(sign | (rest+(127-15)<<10)<<13)
}

// Values of tokenizer.ggml.token_type.
const (
	TokenNormal int32 = iota + 1
	TokenUnknown
	TokenControl
	TokenUserDefined
	TokenUnused
	TokenByte
)

// Values of ARCHITECTURE.pooling_type.
const (
	PoolNone uint32 = iota
	PoolMean
	PoolCLS
	PoolLast
	PoolRank
)
