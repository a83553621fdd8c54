#include "shapes.h"

#include <occlum/patch.h>

extern int ended;
int old_area(const geo::Shape *) OCCLUM_ORIGINAL(area);
int old_checked(int) OCCLUM_ORIGINAL(checked);

geo::Shape::Shape(int size) : size(10 * size) { made()++; }
geo::Shape::~Shape() { ended += 2; }
int geo::Shape::area() const { return old_area(this) + 1; }
int geo::Shape::scaled(double by) const { return scaled(int(by)) + 1; }
geo::Shape::operator int() const { return size; }

template <class T> struct Box {
    T get();
};
template <> int Box<int>::get() { return 2; }
int twice(int x) { return 2 * x; }
int *hidden() { static int value = 2; return &value; }
int marked() { return 2; }

int checked(int x)
{
    if (!x)
        throw std::domain_error("zero");
    return old_checked(x) + 1;
}
