// Built with --patchable=geo::*,twice,hidden,checked,Box::get.
#include "shapes.h"

#include <cstdio>
#include <dlfcn.h>
#include <occlum/patch.h>

static int ended;

geo::Shape::Shape(int size) : size(size) {}
geo::Shape::~Shape() { ended += 1; }
int geo::Shape::area() const { return size; }
int geo::Shape::scaled(int by) const { return size * by; }
int geo::Shape::scaled(double) const { return 1; }
geo::Shape::operator int() const { return 1; }

template <class T> struct Box {
    T get() { return 1; }
};
inline int twice(int) { return 1; }
namespace {
int *hidden() { return nullptr; }
OCCLUM_PATCHABLE int marked() { return 1; }
} // namespace

static int checked(int x)
{
    if (x < 0)
        throw std::runtime_error("negative");
    return x;
}

static void observe(const geo::Shape &early)
{
    ended = 0;
    {
        geo::Shape shape(2);
        std::printf("%d %d %d %d %d %d %d %d %d %d", early.area(), shape.scaled(3), shape.scaled(3.0),
                    int(shape), Box<int>().get(), twice(4), hidden() ? *hidden() : 1, marked(),
                    geo::Shape::made(), [] { return 1; }());
    }
    std::printf(" %d", ended);
    for (int x = 0; x >= -1; x--)
        try {
            std::printf(" %d", checked(x));
        } catch (const std::exception &error) {
            std::printf(" %s", error.what());
        }
    std::puts("");
}

int main()
{
    const geo::Shape *early = new geo::Shape(1);
    observe(*early);
    occlum_patch *patch = occlum_patch_apply("/p/shapes");
    if (!patch)
        return std::puts(dlerror());
    observe(*early);
    occlum_patch_revert(patch);
    observe(*early);
}
