// Types with no key function, so that each file that uses one has its own copy of its RTTI.
#include <memory>
#include <ostream>
#include <stdexcept>
#include <string>
#include <system_error>

extern "C" void event(char kind, const char *name); // the program's

struct Shape {
    virtual ~Shape() = default;
};
struct Named {
    virtual ~Named() = default;
    std::string name = "a name too long to be kept in the string itself";
};
struct Circle : Shape, Named {};
struct Square : Shape {};

struct Complaint : std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct Noisy {
    const char *name;
    explicit Noisy(const char *name) : name(name) { event('+', name); }
    ~Noisy() { event('-', name); }
};
