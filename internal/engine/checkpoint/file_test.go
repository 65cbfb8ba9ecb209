package checkpoint

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestTokensAreReadFromEachFormatOfSlotFile(t *testing.T) {
	const magic = 0x67677371
	for name, c := range map[string]struct{ words, want []int32 }{
		"plain":           {[]int32{magic, 2, 3, 7, 8, 9, 1, 3}, []int32{7, 8, 9}},
		"packed":          {[]int32{magic, 4, 7, -1, 1, 3, 7, 8, 9, 0, 1, 3}, []int32{7, 8, 9}},
		"with an image":   {[]int32{magic, 4, 10, -1, 1, 3, 7, -1, 9, 1, 1, 4, 0}, []int32{7, MediaToken, 9}},
		"unknown packing": {[]int32{magic, 4, 7, -1, 2, 3, 7, 8, 9, 0}, nil},
		"fewer tokens":    {[]int32{magic, 2, 2, 7, 8, 1, 2}, nil},
		"more tokens":     {[]int32{magic, 2, 6, 4, 5, 6, 7, 8, 9}, nil},
		"cut short":       {[]int32{magic, 4, 7, -1, 1, 3, 7}, nil},
		"another file":    {[]int32{0, 2, 3, 7, 8, 9}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			data, err := binary.Append(nil, binary.NativeEndian, c.words)
			if err != nil {
				t.Fatal(err)
			}
			path := filepath.Join(t.TempDir(), "slot")
			if err := os.WriteFile(path, data, 0o600); err != nil {
				t.Fatal(err)
			}
			if got := readTokens(path, 3); !slices.Equal(got, c.want) {
				t.Errorf("got %v, want %v", got, c.want)
			}
		})
	}
}
