name: box2d
id: CarRacing-v3
