package host

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/size"
)

// carveOut is the most video memory that is taken for an integrated GPU's share of RAM.
const carveOut = size.GiB

// amdCards reads the files that only the amdgpu driver has.
func amdCards(drm string) []GPU {
	files, _ := filepath.Glob(filepath.Join(drm, "renderD*", "device", "mem_info_vram_total"))
	var devices []string
	for _, file := range files {
		if dir, err := filepath.EvalSymlinks(filepath.Dir(file)); err == nil {
			devices = append(devices, dir)
		}
	}
	// A device's folder is named after its bus address.
	slices.SortFunc(devices, func(a, b string) int { return cmp.Compare(filepath.Base(a), filepath.Base(b)) })
	var cards []GPU
	for i, dir := range devices {
		card := GPU{Index: i, Name: cmp.Or(readText(dir, "product_name"), "AMD GPU")}
		total, _ := readNumber(dir, "mem_info_vram_total")
		used, _ := readNumber(dir, "mem_info_vram_used")
		if card.Unified = total <= carveOut; !card.Unified {
			card.Total, card.Free = total, max(total-used, 0)
		}
		cards = append(cards, card)
	}
	return cards
}

// readText returns a small file's text, or nothing if it cannot be read.
func readText(dir, name string) string {
	data, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(data))
}

func readNumber(dir, name string) (int64, bool) {
	n, err := strconv.ParseInt(readText(dir, name), 10, 64)
	return n, err == nil
}
