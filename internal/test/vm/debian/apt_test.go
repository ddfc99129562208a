package debian

import "testing"

func TestPickMirror(t *testing.T) {
	const others = "nodistro https://vendor.example/debian/\nbookworm-security http://mirror.example/debian-security/\nstable https://vendor.example/deb/\n"
	if got, err := pickMirror(others + "bookworm http://mirror.example/debian/\n"); got != "http://mirror.example/debian/" {
		t.Errorf("got %q, %v", got, err)
	}
	if got, err := pickMirror(others); err == nil {
		t.Errorf("got %q from sources without Debian's archive", got)
	}
}
