"""The Pykka actors, and the pure decisions that they drive."""
