package audio

import (
	"bytes"
	"encoding/binary"
)

// StatedSeconds returns the duration that a FLAC or Ogg Vorbis file states, or zero if it states none. A decoder
// allocates memory for that duration, and hours of silence compress to a few kilobytes.
func StatedSeconds(file []byte) uint64 {
	var samples, rate uint64
	const pageHeader = 27
	switch _, vorbis, _ := bytes.Cut(file[:min(len(file), 64)], []byte("\x01vorbis")); {
	case len(file) >= 26 && string(file[:4]) == "fLaC":
		info := binary.BigEndian.Uint64(file[18:]) // 20 bits of rate, 8 of channels and width, and 36 of samples
		samples, rate = info&(1<<36-1), info>>44
	case len(vorbis) >= 9 && string(file[:4]) == "OggS":
		// The last page counts the samples up to its end, or has -1.
		if last := file[max(bytes.LastIndex(file, []byte("OggS\x00")), 0):]; len(last) >= pageHeader && last[13] != 0xff {
			samples, rate = binary.LittleEndian.Uint64(last[6:]), uint64(binary.LittleEndian.Uint32(vorbis[5:]))
		}
	}
	if rate == 0 {
		return 0
	}
	return samples / rate
}
