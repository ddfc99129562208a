package dgram_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// Recv takes the one for the other.
func TestMessageHasTheCarriersLayout(t *testing.T) {
	public, inner := reflect.TypeFor[dgram.Message](), reflect.TypeFor[layer.Message]()
	if public.NumField() != inner.NumField() {
		t.Fatalf("%d fields and %d", public.NumField(), inner.NumField())
	}
	for i := range public.NumField() {
		a, b := public.Field(i), inner.Field(i)
		if a.Type != b.Type || a.Offset != b.Offset || a.IsExported() && !strings.EqualFold(a.Name, b.Name) {
			t.Errorf("field %d is %+v and %+v", i, a, b)
		}
	}
}
