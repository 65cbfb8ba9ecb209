package kit

import (
	"bytes"
	"context"
	"os"
)

// FFmpeg is the program that converts the audio formats that the engines cannot read or write.
const FFmpeg = "ffmpeg"

// containers are the input formats that ffmpeg may read. Playlists are left out, because they could name other files.
const containers = "wav,mp3,flac,ogg,mov,mp4,m4a,matroska,webm,aac,aiff,amr,asf,caf,mpeg,mpegts,avi"

// Recode converts the first audio stream of a file with ffmpeg. args are ffmpeg's output options.
func Recode(ctx context.Context, ffmpeg string, file []byte, args ...string) ([]byte, error) {
	// Some containers cannot be read from a pipe, so use a file. It is unlinked at once, so that it cannot be left
	// behind.
	in, err := os.CreateTemp("", "sound")
	if err != nil {
		return nil, err
	}
	defer in.Close()
	os.Remove(in.Name())
	if _, err := in.WriteAt(file, 0); err != nil {
		return nil, err
	}
	reading := []string{"-nostdin", "-v", "error", "-protocol_whitelist", "file", "-format_whitelist", containers, "-i", "/dev/fd/3", "-map", "0:a:0"}
	cmd := Command(ctx, ffmpeg, append(append(reading, args...), "pipe:1")...)
	var out bytes.Buffer
	cmd.ExtraFiles, cmd.Stdout = []*os.File{in}, &out
	_, err = Output(cmd)
	return out.Bytes(), err
}
