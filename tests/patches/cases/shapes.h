#include <stdexcept>

namespace geo {
struct Shape {
    explicit Shape(int size);
    virtual ~Shape();
    virtual int area() const;
    int scaled(int by) const;
    int scaled(double by) const;
    explicit operator int() const;
    static int &made() { static int count; return count; }

  private:
    int size;
};
} // namespace geo
