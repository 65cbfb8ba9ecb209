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

// blocks gives the layout of each of ggml's settled types.
var blocks = [...]struct{ numbers, bytes int64 }{
	0:  {1, 4},     // F32
	1:  {1, 2},     // F16
	2:  {32, 18},   // Q4_0
	3:  {32, 20},   // Q4_1
	6:  {32, 22},   // Q5_0
	7:  {32, 24},   // Q5_1
	8:  {32, 34},   // Q8_0
	9:  {32, 36},   // Q8_1
	10: {256, 84},  // Q2_K
	11: {256, 110}, // Q3_K
	12: {256, 144}, // Q4_K
	13: {256, 176}, // Q5_K
	14: {256, 210}, // Q6_K
	15: {256, 292}, // Q8_K
	16: {256, 66},  // IQ2_XXS
	17: {256, 74},  // IQ2_XS
	18: {256, 98},  // IQ3_XXS
	19: {256, 50},  // IQ1_S
	20: {32, 18},   // IQ4_NL
	21: {256, 110}, // IQ3_S
	22: {256, 82},  // IQ2_S
	23: {256, 136}, // IQ4_XS
	24: {1, 1},     // I8
	25: {1, 2},     // I16
	26: {1, 4},     // I32
	27: {1, 8},     // I64
	28: {1, 8},     // F64
	29: {256, 56},  // IQ1_M
	30: {1, 2},     // BF16
	34: {256, 54},  // TQ1_0
	35: {256, 66},  // TQ2_0
	39: {32, 17},   // MXFP4
}

// Size returns the bytes that n numbers take, or 0 for a type that is not known.
func (t Type) Size(n int64) int64 {
	if t >= Type(len(blocks)) || blocks[t].numbers == 0 {
		return 0
	}
	return n / blocks[t].numbers * blocks[t].bytes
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
