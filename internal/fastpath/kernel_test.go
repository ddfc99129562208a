package fastpath

import "testing"

func TestKernelVersions(t *testing.T) {
	for _, c := range []struct {
		release, signature, want string
		crashes                  bool
	}{
		{"6.1.0-50-amd64", "", "6.1.0", false},
		{"6.16.3+deb13-amd64", "", "6.16.3", false},
		{"6.16.12+deb13-amd64", "", "6.16.12", true},
		{"6.17.8+deb13-amd64", "", "6.17.8", true},
		{"6.17.11", "", "6.17.11", false},
		{"6.17.0-14-generic", "Ubuntu 6.17.0-14.14-generic 6.17.9\n", "6.17.9", true},
		{"6.17.0-20-generic", "Ubuntu 6.17.0-20.20-generic 6.17.13\n", "6.17.13", false},
		{"6.17.2", "something else", "6.17.2", true},
		{"6.18-rc7", "", "6.18.0", false},
		{"7.3.4+deb13-amd64", "", "7.3.4", false},
	} {
		if v := parseVersion(c.release, c.signature); v.String() != c.want || v.crashesOnVeth() != c.crashes {
			t.Errorf("%s is taken for %v, crashing: %v", c.release, v, v.crashesOnVeth())
		}
	}
}
