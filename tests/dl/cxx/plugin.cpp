// Built as two modules, which cannot see each other.
#include <cstring>
#include <iostream>

#include "shapes.h"

static Noisy global("global");
static thread_local Noisy local("local");

extern "C" {

void touch_local() { event('=', local.name); }

void touch_static() { static Noisy once("static"); }

Shape *make_circle() { return new Circle; }

int is_circle(Shape *shape)
{
    std::unique_ptr<Shape> owned(shape);
    return dynamic_cast<Named *>(shape) && !dynamic_cast<Square *>(shape) &&
           typeid(*shape) == typeid(Circle);
}

void complain()
{
    Noisy frame("thrower");
    throw Complaint("no");
}

void fail_in_the_library() { (void)std::stoi("text"); }

// Gives 1 for a Complaint, and 2 for the library's exception.
int catch_from(void (*function)(void (*)()), void (*thrower)())
{
    try {
        Noisy frame("catcher");
        function(thrower);
    } catch (const Complaint &caught) {
        return !std::strcmp(caught.what(), "no") && !std::uncaught_exceptions();
    } catch (const std::logic_error &) {
        return 2;
    }
    return 0;
}

void print(std::ostream *given) { (given ? *given : std::cout) << 1.5 << ' ' << std::flush; }

int is_denied(const std::error_code *code) { return *code == std::errc::permission_denied; }
}
