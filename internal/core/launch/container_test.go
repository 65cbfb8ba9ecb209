package launch

import "testing"

func TestContainerClient(t *testing.T) {
	for _, c := range []struct {
		command []string
		want    string
	}{
		{nil, ""},
		{[]string{"/opt/my tools/podman", "--remote", "run", "image"}, "podman"},
		{[]string{"sudo", "-n", "docker", "run", "image"}, "docker"},
		{[]string{"sh", "-c", "cd x && exec /usr/bin/docker compose up"}, "docker"},
		{[]string{"server", "--backend", "docker", "--port", PortVar}, ""},
	} {
		if got := ContainerClient(c.command); got != c.want {
			t.Errorf("%q: got %q, want %q", c.command, got, c.want)
		}
	}
}
