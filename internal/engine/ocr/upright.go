package ocr

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"image"
	"image/color"
	"image/jpeg"
)

// upright returns a photo the way that its EXIF data says to show it, as a grey PGM. Cameras store the sensor's
// rows as they come, and Tesseract would read them sideways. Any other file is returned as it is.
func upright(file []byte) []byte {
	way := orientation(file)
	if way < 2 || way > 8 {
		return file
	}
	photo, err := jpeg.Decode(bytes.NewReader(file))
	if err != nil {
		return file // Tesseract says whether it is damaged
	}
	swapped := way >= 5
	mirrorX, mirrorY := way == 2 || way == 3 || way == 7 || way == 8, way == 3 || way == 4 || way == 6 || way == 7
	stored := photo.Bounds().Size()
	shown := stored
	if swapped {
		shown = image.Pt(stored.Y, stored.X)
	}
	out := fmt.Appendf(make([]byte, 0, shown.X*shown.Y+32), "P5\n%d %d\n255\n", shown.X, shown.Y)
	for row := range shown.Y {
		for column := range shown.X {
			x, y := column, row
			if swapped {
				x, y = y, x
			}
			if mirrorX {
				x = stored.X - 1 - x
			}
			if mirrorY {
				y = stored.Y - 1 - y
			}
			out = append(out, grey(photo, x, y))
		}
	}
	return out
}

func grey(photo image.Image, x, y int) byte {
	if usual, ok := photo.(*image.YCbCr); ok {
		return usual.Y[usual.YOffset(x, y)]
	}
	return color.GrayModel.Convert(photo.At(x, y)).(color.Gray).Y
}

// orientation returns the value of a JPEG's EXIF tag of that name, or 0.
func orientation(file []byte) int {
	const app1, startOfScan = 0xe1, 0xda
	rest, isJPEG := bytes.CutPrefix(file, []byte{0xff, 0xd8})
	for isJPEG && len(rest) >= 4 && rest[0] == 0xff && rest[1] != startOfScan {
		end := 2 + int(binary.BigEndian.Uint16(rest[2:]))
		if end < 4 || end > len(rest) {
			break
		}
		if tiff, ok := bytes.CutPrefix(rest[4:end], []byte("Exif\x00\x00")); ok && rest[1] == app1 {
			return tiffOrientation(tiff)
		}
		rest = rest[end:]
	}
	return 0
}

func tiffOrientation(tiff []byte) int {
	const orientationTag, entrySize = 0x0112, 12
	if len(tiff) < 8 {
		return 0
	}
	var order binary.ByteOrder = binary.BigEndian
	if tiff[0] == 'I' {
		order = binary.LittleEndian
	}
	start := int64(order.Uint32(tiff[4:]))
	if start+2 > int64(len(tiff)) {
		return 0
	}
	entries := tiff[start+2:]
	for count := order.Uint16(tiff[start:]); count > 0 && len(entries) >= entrySize; count-- {
		if order.Uint16(entries) == orientationTag {
			return int(order.Uint16(entries[8:]))
		}
		entries = entries[entrySize:]
	}
	return 0
}
