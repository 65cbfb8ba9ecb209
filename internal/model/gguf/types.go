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

// Types that Append cannot encode, but that a Tensor may have.
const (
	Q4    Type = 2 // Q4_0
	Q2K   Type = 10
	Q4K   Type = 12
	Q6K   Type = 14
	MXFP4 Type = 39
)

// Q8Block is what the rows of a Q8 tensor must be a multiple of.
const Q8Block = 32

// FileType returns the value of general.file_type for a model stored mostly as t.
func (t Type) FileType() uint32 {
	if number, differs := map[Type]uint32{Q8: 7, Q4K: 14, Q6K: 18, MXFP4: 38}[t]; differs {
		return number
	}
	return uint32(t)
}

// blocks gives the name and the layout of each of ggml's types.
var blocks = [...]struct {
	name           string
	numbers, bytes int64
}{
	0:  {"F32", 1, 4},
	1:  {"F16", 1, 2},
	2:  {"Q4_0", 32, 18},
	3:  {"Q4_1", 32, 20},
	6:  {"Q5_0", 32, 22},
	7:  {"Q5_1", 32, 24},
	8:  {"Q8_0", 32, 34},
	9:  {"Q8_1", 32, 36},
	10: {"Q2_K", 256, 84},
	11: {"Q3_K", 256, 110},
	12: {"Q4_K", 256, 144},
	13: {"Q5_K", 256, 176},
	14: {"Q6_K", 256, 210},
	15: {"Q8_K", 256, 292},
	16: {"IQ2_XXS", 256, 66},
	17: {"IQ2_XS", 256, 74},
	18: {"IQ3_XXS", 256, 98},
	19: {"IQ1_S", 256, 50},
	20: {"IQ4_NL", 32, 18},
	21: {"IQ3_S", 256, 110},
	22: {"IQ2_S", 256, 82},
	23: {"IQ4_XS", 256, 136},
	24: {"I8", 1, 1},
	25: {"I16", 1, 2},
	26: {"I32", 1, 4},
	27: {"I64", 1, 8},
	28: {"F64", 1, 8},
	29: {"IQ1_M", 256, 56},
	30: {"BF16", 1, 2},
	34: {"TQ1_0", 256, 54},
	35: {"TQ2_0", 256, 66},
	39: {"MXFP4", 32, 17},
	40: {"NVFP4", 64, 36},
	41: {"Q1_0", 128, 18},
	42: {name: "Q2_0"}, // published files have two layouts under this number, so the file has to tell its size
}

// Name returns ggml's name for the type, or "" for one that is not known.
func (t Type) Name() string {
	if t >= Type(len(blocks)) {
		return ""
	}
	return blocks[t].name
}

// Block returns how many numbers are stored together, or 0 for a type whose layout is not known.
func (t Type) Block() int64 {
	if t >= Type(len(blocks)) {
		return 0
	}
	return blocks[t].numbers
}

// Size returns the bytes that n numbers take, or 0 for a type whose layout is not known.
func (t Type) Size(n int64) int64 {
	if t.Block() == 0 {
		return 0
	}
	return n / blocks[t].numbers * blocks[t].bytes
}

// Count returns how many numbers a tensor of some shape has.
func Count(shape []int64) int64 {
	n := int64(1)
	for _, side := range shape {
		n *= side
	}
	return n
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
