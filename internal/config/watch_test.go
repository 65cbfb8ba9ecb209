package config

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

func TestWatch(t *testing.T) {
	isolate(t)
	path := filepath.Join(t.TempDir(), "drayman.yaml")
	synctest.Test(t, func(t *testing.T) {
		write(t, path, "max_queue: 1")
		poke, calls := make(chan struct{}), make(chan string, 100)
		go Watch(t.Context(), path, poke, func(c *Config, err error) {
			if err != nil {
				calls <- "error"
			} else {
				calls <- fmt.Sprint(c.MaxQueue)
			}
		})
		expect := func(want ...string) {
			t.Helper()
			time.Sleep(10*time.Second + time.Millisecond) // off the watcher's beat
			synctest.Wait()
			var got []string
			for len(calls) > 0 {
				got = append(got, <-calls)
			}
			same(t, want, got)
		}
		expect()

		for n := 2; n <= 20; n++ {
			write(t, path, fmt.Sprint("max_queue: ", n))
			time.Sleep(100 * time.Millisecond)
		}
		expect("20")

		// A slow save that ends with the same content.
		same(t, nil, os.Remove(path))
		time.Sleep(time.Second)
		write(t, path, "")
		time.Sleep(time.Second)
		write(t, path, "max_queue: 20")
		expect()

		write(t, path, "max_queue: [")
		expect("error")
		write(t, path, "# nothing\n")
		expect("error")
		poke <- struct{}{}
		expect("error")

		write(t, path+".target", "max_queue: 30")
		same(t, nil, os.Symlink(path+".target", path+".new"))
		same(t, nil, os.Rename(path+".new", path))
		expect("30")
		poke <- struct{}{}
		expect("30")
		close(poke)
		expect()
	})
}
