package docker

import "testing"

func TestAnAddressWithoutAPortHasDockers(t *testing.T) {
	t.Setenv("DOCKER_TLS_VERIFY", "")
	for address, want := range map[string]string{"tcp://box": "http://box:2375", "tcp://box:9/": "http://box:9", "tcp://[::1]/": "http://[::1]:2375"} {
		if c, err := Connect(address); err != nil || c.endpoint.URL != want {
			t.Errorf("%s: got %q, %v", address, c.endpoint.URL, err)
		}
	}
}
