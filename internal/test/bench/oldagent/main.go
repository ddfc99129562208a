// Oldagent is one end of a lab. build-old links it with the first release's library.
package main

import (
	"log"

	"github.com/xdpfab/xdpfab/internal/tool/perf/lab"
)

func main() {
	if err := lab.Serve(); err != nil {
		log.Fatal(err)
	}
}
