package pgtest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/gofrs/flock"
)

// ErrAbsent says that there is no PostgreSQL, and no way to install one.
var ErrAbsent = errors.New("no PostgreSQL: install Debian's package postgresql, or micromamba, or name its bin folder in DRAYMAN_TEST_POSTGRES")

// programs returns the folder of initdb and postgres.
var programs = sync.OnceValues(func() (string, error) {
	switch dir := os.Getenv("DRAYMAN_TEST_POSTGRES"); dir {
	case "":
	case "conda-forge":
		return install()
	default:
		return dir, nil
	}
	if found, _ := filepath.Glob("/usr/lib/postgresql/[1-9][0-9]/bin/initdb"); len(found) > 0 {
		return filepath.Dir(slices.Max(found)), nil
	}
	if path, err := exec.LookPath("initdb"); err == nil {
		path, err = filepath.EvalSymlinks(path)
		if err == nil && reachable(path) {
			return filepath.Dir(path), nil
		}
	}
	return install()
})

// install gets conda-forge's build, once for all test binaries.
func install() (string, error) {
	home, err := cacheDir()
	if err != nil {
		return "", err
	}
	prefix := filepath.Join(home, "conda-forge")
	lock := flock.New(prefix + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	bin, done := filepath.Join(prefix, "bin"), filepath.Join(prefix, "installed")
	if _, err := os.Stat(done); err == nil {
		return bin, nil
	}
	if _, err := exec.LookPath("micromamba"); err != nil {
		return "", ErrAbsent
	}
	if err := os.RemoveAll(prefix); err != nil {
		return "", err
	}
	out, err := exec.Command("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge", "postgresql").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w; micromamba failed: %s", ErrAbsent, out)
	}
	return bin, os.WriteFile(done, nil, 0o600)
}

// cacheDir is in the tests' data folder, unless the user that the server runs as cannot get there.
func cacheDir() (string, error) {
	dir := filepath.Join(os.TempDir(), fmt.Sprint("drayman-postgresql-", os.Geteuid()))
	if data := os.Getenv("DRAYMAN_TEST_DATA_DIR"); data != "" && reachable(data) {
		dir = filepath.Join(data, "postgresql")
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	info, err := os.Lstat(dir)
	if err == nil && int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		err = fmt.Errorf("%s belongs to another user; remove it", dir)
	}
	return dir, err
}

// PostgreSQL refuses to run as root, so root runs it as nobody.
const nobody = 65534

func reachable(path string) bool {
	for path, _ = filepath.Abs(path); os.Geteuid() == 0 && path != "/"; path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o001 == 0 {
			return false
		}
	}
	return true
}

// handOver gives a file to the user that the server runs as.
func handOver(path string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Chown(path, nobody, nobody)
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, program), args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = s.dir, []string{"LC_ALL=C", "TZ=UTC", "PATH=/usr/bin:/bin"}, &syscall.SysProcAttr{Setpgid: true}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return cmd
}
