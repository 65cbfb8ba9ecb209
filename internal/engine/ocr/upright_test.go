package ocr

import (
	"bytes"
	"image"
	"image/color"
	"image/draw"
	"image/jpeg"
	"slices"
	"testing"
)

// photo is 32 by 16 and black, but for the first corner that is stored.
func photo(t testing.TB, way byte) []byte {
	picture := image.NewRGBA(image.Rect(0, 0, 32, 16))
	draw.Draw(picture, image.Rect(0, 0, 8, 8), image.NewUniform(color.White), image.Point{}, draw.Src)
	var file bytes.Buffer
	if err := jpeg.Encode(&file, picture, nil); err != nil {
		t.Fatal(err)
	}
	exif := "\xff\xe1\x00\x22Exif\x00\x00MM\x00\x2a\x00\x00\x00\x08\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00"
	return slices.Concat(file.Bytes()[:2], []byte(exif), []byte{way, 0, 0, 0, 0, 0, 0}, file.Bytes()[2:])
}

func TestAPhotoIsTurnedAsItsEXIFSays(t *testing.T) {
	const wide, tall = "P5\n32 16\n255\n", "P5\n16 32\n255\n"
	for way, want := range map[byte]struct {
		header string
		white  int // the pixel that is in the white corner
	}{2: {wide, 31}, 3: {wide, 511}, 4: {wide, 480}, 5: {tall, 0}, 6: {tall, 15}, 7: {tall, 511}, 8: {tall, 496}} {
		pixels, ok := bytes.CutPrefix(upright(photo(t, way)), []byte(want.header))
		if !ok || len(pixels) != 512 || pixels[want.white] < 200 {
			t.Errorf("orientation %d: the white corner is not at pixel %d of %q", way, want.white, want.header)
		}
	}
	if file := photo(t, 1); !bytes.Equal(upright(file), file) {
		t.Error("an upright photo was changed")
	}
}

func FuzzOrientation(f *testing.F) {
	f.Add(photo(f, 6))
	f.Fuzz(func(t *testing.T, file []byte) {
		if orientation(file) != 0 && !bytes.Contains(file, []byte("Exif")) {
			t.Error("a file without EXIF data has an orientation")
		}
	})
}
