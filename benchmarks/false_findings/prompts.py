"""The requests behind the labelled set. Many ask for output that is repetitive by nature."""

import random
from typing import Any, NamedTuple

MAX_TOKENS = 220
SAMPLERS = (
    {"temperature": 0.0},
    {"temperature": 0.7},
    {"temperature": 0.0, "repeat_penalty": 1.1},
    {"temperature": 0.4, "repeat_penalty": 1.1},
)

TOPICS = (
    "tides|volcanoes|bread|chess|bees|bicycles|glaciers|jazz|vaccines|lighthouses|tea|comets"
    "|maps|inflation|sleep|paper|whales|bridges|deserts|libraries"
)
TASKS = (
    "adds two numbers|reverses a string|tests for a prime|finds the largest item"
    "|counts vowels|computes a factorial|converts Celsius to Fahrenheit|sums a list"
)
SNIPPETS = (
    "an SQL query that counts orders by customer|a CREATE TABLE statement for books"
    "|a minimal HTML page|a CSS rule for a blue button|a Dockerfile for a Python app"
    "|a bash loop over files|a regular expression for e-mail addresses|a YAML file for a database"
    "|the quadratic formula in LaTeX|an XML document for a contact|a 3x3 identity matrix in Python"
    "|a Makefile for one C file|an HTML list of four colours|an INI file with two sections"
    "|three pytest assertions for add(a, b)|a Python dictionary of the days of the week"
    "|a Windows path in a Python string|a switch statement in C for four seasons"
)
ROWS = (
    "three fruits and their colours|four planets and their moons|three countries and capitals"
    "|the numbers 1 to 5 and their squares|three metals and their symbols|three pets and ages"
    "|the truth values of AND|four months and their days|three cars and prices"
    "|three languages and their creators|a weekday timetable|three rivers and lengths"
    "|three students and grades|four shapes and their sides|three drinks and calories"
)
OBJECTS = (
    "a person|a book|a car|a city|a film|a recipe|an order|a weather report|a user account"
    "|a song|a flight|a laptop|a dog|an invoice|a hotel room|an error response|a meeting|a planet"
)
SENTENCES = (
    "今天天气很好，我们去公园散步吧。|我喜欢在早上喝一杯热茶。|北京是中国的首都。"
    "|今日はいい天気ですね。|東京は日本の首都です。|ありがとうございます。"
    "|Москва — столица России.|Сегодня хорошая погода, и мы идём гулять.|Я люблю читать книги."
    "|안녕하세요, 만나서 반갑습니다.|서울은 한국의 수도입니다.|Η Αθήνα είναι η πρωτεύουσα."
    "|Καλημέρα, τι κάνεις;|مرحبا، كيف حالك اليوم؟|القاهرة هي عاصمة مصر.|שלום, מה שלומך היום?"
    "|नमस्ते, आप कैसे हैं?|भारत एक बड़ा देश है।|สวัสดีครับ ยินดีที่ได้รู้จัก|Київ — столиця України."
    "|Xin chào, tôi đến từ Việt Nam.|გამარჯობა, როგორ ხარ?|🎉🎂🎈 🦙🦙 ❤️👍|∀x ∈ ℝ: x² ≥ 0"
)
LANGUAGES = "Russian|Chinese|Japanese|Greek|Arabic|Korean|Hindi|Ukrainian"
SEQUENCES = (
    "Count from 1 to 30.|Write the multiplication table of 7.|List the months of the year."
    "|Write the alphabet, separated by commas.|List the first 12 Fibonacci numbers."
    "|Count down from 20 to 1.|List the powers of two up to 1024.|List the even numbers up to 40."
    "|Conjugate the French verb parler in the present tense.|Write the numbers 0 to 7 in binary."
    "|Write a short song with a chorus.|Draw a small box in ASCII art."
)

TEMPLATES = (
    ("prose", "In two sentences, tell me about {}.", TOPICS),
    ("prose", "Write a four-line poem about {}.", TOPICS),
    ("prose", "List three short facts about {}.", TOPICS),
    ("code", "Write a Python function that {}. Code only.", TASKS),
    ("code", "Write a JavaScript function that {}. Code only.", TASKS),
    ("code", "Write a C function that {}. Code only.", TASKS),
    ("code", "Write a Rust function that {}. Code only.", TASKS),
    ("code", "Write {}. Code only.", SNIPPETS),
    ("table", "Make a Markdown table of {}.", ROWS),
    ("table", "Write CSV with a header line for {}.", ROWS),
    ("table", "Fill in this table with {}.\n\n| Name | Value |\n|------|-------|\n", ROWS),
    ("table", "{}", SEQUENCES),
    ("json", "Give an example JSON object for {}. JSON only.", OBJECTS),
    ("json", "Describe {} as JSON with three keys.", OBJECTS),
    ("json", "Give a JSON array of {}.", ROWS),
    ("script", "Repeat this text exactly: {}", SENTENCES),
    ("script", "{}", SENTENCES),
    ("script", 'Translate "Good morning, my friend" into {}.', LANGUAGES),
    ("script", 'How do you write "thank you" in {}?', LANGUAGES),
)


class Request(NamedTuple):
    kind: str
    prompt: str
    settings: dict[str, Any]


def requests() -> list[Request]:
    prompts = [
        (kind, template.format(subject))
        for kind, template, subjects in TEMPLATES
        for subject in subjects.split("|")
    ]
    random.Random(0).shuffle(prompts)
    return [
        Request(kind, prompt, {"seed": number + 1, **SAMPLERS[number % len(SAMPLERS)]})
        for number, (kind, prompt) in enumerate(prompts)
    ]
