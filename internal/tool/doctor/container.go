package doctor

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// containerEngine returns the command that starts this process's container, or ""
// outside one. System containers, such as LXC's, have sudo and count as hosts.
func containerEngine() string {
	exists := func(name string) bool { _, err := os.Stat(name); return err == nil }
	switch kind := os.Getenv("container"); {
	case kind == "podman", exists("/run/.containerenv"):
		return "podman"
	case kind == "docker", kind == "oci", exists("/.dockerenv"), os.Getenv("KUBERNETES_SERVICE_HOST") != "":
		return "docker"
	}
	return ""
}

// grantInContainer gives f, about missing capabilities, its remedy. Only the engine
// can add to the bounding set, and within that set a user needs them on the file.
func (p process) grantInContainer(f Finding) Finding {
	var flags string
	for _, c := range needed {
		if bounded, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, uintptr(c.number), 0, 0, 0); bounded != 1 {
			flags += " --cap-add " + c.name
		}
	}
	if flags == "" {
		f.Detail += ", which its container has: set them on the program when you build the image"
		return f.fix(setcap)
	}
	return f.fix("%s run%s IMAGE", p.engine, flags)
}

// AdaptToContainer rewrites the fixes for a container, which has no sudo, and whose
// limits the engine sets. Elsewhere it does nothing.
func (r Report) AdaptToContainer() {
	engine := containerEngine()
	if engine == "" {
		return
	}
	lists := [][]Finding{r.Host}
	for _, v := range r.Interfaces {
		lists = append(lists, v.Findings)
	}
	for _, list := range lists {
		for i, f := range list {
			command, privileged := strings.CutPrefix(f.Fix, "sudo ")
			if privileged && strings.HasPrefix(command, "xdpfab doctor") { // which asks for more than this process has
				command = engine + " exec --privileged --user 0 CONTAINER " + command
			}
			if limit, ok := strings.CutPrefix(command, "prlimit --"); ok {
				command = engine + " run --ulimit " + strings.Fields(limit)[0] + " IMAGE"
			}
			list[i].Fix = command
		}
	}
}
