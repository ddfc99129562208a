package debian

import (
	"context"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Kernel is an unpacked kernel.
type Kernel struct {
	Release string // as uname prints it
	Image   string
	Modules string // a directory of uncompressed modules, whose names sort in the order of loading
}

// Kernel fetches what linux-image-amd64 stands for in suite, unless the cache
// has it. Of the modules it keeps the named ones and those they depend on.
func (c Cache) Kernel(ctx context.Context, suite string, modules []string) (Kernel, error) {
	name := fmt.Sprintf("linux-%s-%08x", suite, crc32.ChecksumIEEE([]byte(strings.Join(modules, " "))))
	dir, err := c.fill(ctx, name, suite, func(a apt, dir string) error {
		tree := filepath.Join(a.dir, "tree")
		if err := a.downloadKernel(ctx); err != nil {
			return err
		}
		if err := a.unpack(ctx, tree); err != nil {
			return err
		}
		if err := copyModules(ctx, tree, filepath.Join(dir, "modules"), modules); err != nil {
			return err
		}
		return moveImage(tree, dir)
	})
	if err != nil {
		return Kernel{}, err
	}
	image, err := findImage(dir)
	_, release, _ := strings.Cut(filepath.Base(image), "-")
	return Kernel{Release: release, Image: image, Modules: filepath.Join(dir, "modules")}, err
}

// kernelPart matches the packages with a version in their name. Newer suites
// split the image into a binary and modules.
var kernelPart = regexp.MustCompile(`Depends: (linux-(?:image|binary|modules)-\d\S+)`)

func (a apt) downloadKernel(ctx context.Context) error {
	packages := []string{"linux-image-amd64"}
	for i := 0; i < len(packages); i++ {
		depends, err := a.run(ctx, "apt-cache", "depends", packages[i])
		if err != nil {
			return err
		}
		for _, match := range kernelPart.FindAllSubmatch(depends, -1) {
			packages = append(packages, string(match[1]))
		}
	}
	_, err := a.run(ctx, "apt-get", append([]string{"download"}, packages...)...)
	return err
}

func moveImage(tree, dir string) error {
	// Newer packages keep the image beside the modules and copy it to /boot on installation.
	if beside, _ := filepath.Glob(filepath.Join(tree, "usr/lib/modules/*/vmlinuz")); len(beside) == 1 {
		if info, err := os.Lstat(beside[0]); err == nil && info.Mode().IsRegular() {
			return os.Rename(beside[0], filepath.Join(dir, "vmlinuz-"+filepath.Base(filepath.Dir(beside[0]))))
		}
	}
	image, err := findImage(filepath.Join(tree, "boot"))
	if err != nil {
		return err
	}
	return os.Rename(image, filepath.Join(dir, filepath.Base(image)))
}

func findImage(dir string) (string, error) {
	images, _ := filepath.Glob(filepath.Join(dir, "vmlinuz-*"))
	if len(images) != 1 {
		return "", fmt.Errorf("%s has %d kernel images, not one", dir, len(images))
	}
	return images[0], nil
}
