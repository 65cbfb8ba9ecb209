package kit

import (
	"bytes"
	"context"
	"os"
)

// FFmpeg is the way to sound formats that the engines lack.
const FFmpeg = "ffmpeg"

// containers leaves out playlists, which could name other files.
const containers = "wav,mp3,flac,ogg,mov,mp4,m4a,matroska,webm,aac,aiff,amr,asf,caf,mpeg,mpegts,avi"

// Recode has ffmpeg write the first sound in a file as the arguments say.
func Recode(ctx context.Context, ffmpeg string, file []byte, args ...string) ([]byte, error) {
	// Some containers cannot be read from a pipe. A file without a name is gone however this process ends.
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
